# DISK detects and describes in one network.
lightglue: false
