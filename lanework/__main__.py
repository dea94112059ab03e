from lanework.cli.main import main

main()
