"""What the services and the command line share. Nothing in it is public. A lower package never imports a higher one."""
