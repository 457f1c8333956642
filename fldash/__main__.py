from fldash.cli import main

main()
