from pdebench_c2b.cli import main

main()
