"""Train any of the four systems from raw data with LightningCLI.

python examples/lightning_cli.py fit --config examples/lightning_cli.yaml --model.beam 5
"""

from lightning.pytorch import LightningDataModule, LightningModule
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI


class LinkedCLI(LightningCLI):
    """The data decides the model's sizes. A link is skipped where either side lacks its end."""

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        for side in ("source", "target"):
            parser.link_arguments(
                f"data.{side}_vocabulary", f"model.init_args.{side}_words", len, "instantiate"
            )
        parser.link_arguments("data.feature_width", "model.init_args.features", apply_on="instantiate")

    def _parse_ckpt_path(self) -> None:
        """The config describes the model. Lightning would put a checkpoint's settings over --model.beam."""


def main(args: list[str] | None = None) -> LightningCLI:
    return LinkedCLI(
        LightningModule, LightningDataModule, subclass_mode_model=True, subclass_mode_data=True, args=args
    )


if __name__ == "__main__":
    main()
