from opfuzz._cli import main

main()
