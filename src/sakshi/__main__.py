from sakshi.adapters.cli.main import main

main()
