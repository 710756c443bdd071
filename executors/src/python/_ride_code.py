"""The code files as a package. It is a file, so that the processes of `multiprocessing` can import it too."""

import os

__path__ = [os.environ["RIDE_CODE"]]
