from cbir_dist.cli import main

main()
