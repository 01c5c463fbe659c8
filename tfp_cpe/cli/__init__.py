"""The command `tfp-cpe`: arguments in, one library call, text out."""
