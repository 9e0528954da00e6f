from tfwave.cli import main

main()
