name: teletensor

services:
  teletensor:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    # The server puts this name in its URL. Use the one by which users reach this machine.
    hostname: ${SERVER_NAME:-localhost}
    ports:
      - "7531:7531"
    volumes:
      - state:/var/lib/teletensor
      # A write to a bucket can be staged here whole, so it is on disk and not in memory.
      - scratch:/tmp
    # Arrays get 80% of it. With the two equal, there is no swap.
    mem_limit: 8g
    memswap_limit: 8g
    restart: unless-stopped
    # Process 1 would miss a SIGTERM that comes while the server starts.
    init: true
    # Time to drain, and for the last checkpoint.
    stop_grace_period: 5m
    read_only: true
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true
    ulimits:
      nofile: 65536
      # A core dump would hold a user's arrays.
      core: 0

volumes:
  state:
  scratch:
