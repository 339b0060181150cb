from ptykit.cli import main

main()
