"""The gradient rules, by family of ops. The registry loads every module here on first use."""
