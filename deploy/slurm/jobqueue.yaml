# Copy to ~/.config/dask/, and fill in what your site needs.
jobqueue:
  slurm:
    name: cbir
    queue: null
    account: null
    interface: null  # such as ib0
    walltime: "04:00:00"  # of each job; one that ends is replaced
    cores: 8
    processes: 8  # one thread in each worker
    memory: 16GiB
    # The run's TLS key is kept here, readable by you alone. Every node must mount it.
    shared-temp-directory: $HOME
