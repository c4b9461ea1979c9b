"""What is said and drawn of a backtest, whichever model chose the positions."""
