"""What a forecaster has to beat: simple methods, fitted on its training rows and then frozen."""
