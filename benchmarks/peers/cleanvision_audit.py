"""cleanvision's issues as JSON, in the peers' environment: FOLDER CORES, then any issue types."""

import contextlib
import json
import sys

from cleanvision import Imagelab

if __name__ == "__main__":
    folder, cores, *types = sys.argv[1:]
    with contextlib.redirect_stdout(sys.stderr):
        lab = Imagelab(folder, verbose=False)
        lab.find_issues({name: {} for name in types} or None, n_jobs=int(cores), verbose=False)
    flags = lab.issues.filter(regex="^is_")
    print(json.dumps({name[3:-6]: list(flags.index[flags[name]]) for name in flags}))
