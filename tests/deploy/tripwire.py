"""`python -m tests.deploy.tripwire TEXT COMMAND...` runs a command, and kills it with SIGKILL as
it asks S3 for a path that holds TEXT. So a worker dies in mid-task, however slow the machine.
"""

import os
import subprocess
import sys

from tests.s3 import running_proxy


def main(text, *command):
    def rule(_method, path):
        if text not in path:
            return None
        process.kill()
        return "hang"

    with running_proxy(os.environ["AWS_ENDPOINT_URL"], rule=rule) as proxy:
        process = subprocess.Popen(command, env=os.environ | {"AWS_ENDPOINT_URL": proxy.endpoint})
        sys.exit(128 - process.wait())


if __name__ == "__main__":
    main(*sys.argv[1:])
