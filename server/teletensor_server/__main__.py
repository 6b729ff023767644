from teletensor_server.cli import main

main()
