import sys

from rwcache.cli import main

sys.exit(main())
