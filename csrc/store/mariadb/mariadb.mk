mariadb_LIBRARIES := libmariadb libcurl
mariadb_PACKAGES := libmariadb-dev lua-sql-mysql openssl
