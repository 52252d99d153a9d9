//! AF_XDP sockets, the redirect program and NIC settings.
