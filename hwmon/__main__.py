from hwmon.cli.main import main

main()
