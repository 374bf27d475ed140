import sys

from opfuzz.cli.main import main

sys.exit(main())
