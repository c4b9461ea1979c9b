"""The one backtest: a tape of moves and fees, a ledger of positions on it, and its verdict."""
