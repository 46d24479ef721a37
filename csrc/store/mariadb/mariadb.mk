mariadb_LIBRARIES := libmariadb libcurl
mariadb_PACKAGES := libmariadb-dev
