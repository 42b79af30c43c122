from hushlake.cli.main import main

main()
