# The specs reach the server as another program would, and make their own certificates.
mariadb_PACKAGES += lua-sql-mysql openssl
