from prostaray.jobs.cli import main

main()
