from groundshift.cli.main import main

main()
