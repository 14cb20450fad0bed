# SHIM
from datamodules.text.names import UNKNOWN_LANGS as UNKNOWN_LANGS
from datamodules.text.names import Langs as Langs
from datamodules.text.names import checked_langs as checked_langs
from datamodules.text.names import file_label as file_label
from datamodules.text.names import label_of as label_of
from datamodules.text.names import language_in_name as language_in_name
from datamodules.text.names import language_of as language_of
from datamodules.text.names import language_of_text as language_of_text
