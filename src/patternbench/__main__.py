from patternbench.cli import main

main()
