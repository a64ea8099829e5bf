from ecmr_cli.main import main

main()
