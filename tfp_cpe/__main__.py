import sys

from tfp_cpe.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
