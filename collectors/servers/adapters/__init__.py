"""One module for each kind of server, turning its replies into a Reading."""
