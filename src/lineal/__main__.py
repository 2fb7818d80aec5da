import sys

from lineal.cli.main import main

sys.exit(main())
