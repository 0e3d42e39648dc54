from prostaray.cli.main import main

main()
