import io

import pytest
from PIL import Image


@pytest.fixture(scope="session")
def jpeg():
    """A function from a number to a small JPEG that no other number gives."""

    def draw(number):
        content = io.BytesIO()
        Image.new("RGB", (8 + number // 16, 8), (16 * (number % 16), 90, 160)).save(content, "JPEG")
        return content.getvalue()

    return draw


@pytest.fixture(scope="session")
def write():
    """A function that fills a folder from a dict of relative paths to text or bytes."""

    def fill(folder, files):
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder

    return fill
