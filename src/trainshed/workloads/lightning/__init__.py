"""The user's own LightningModule, under a stock Trainer."""
