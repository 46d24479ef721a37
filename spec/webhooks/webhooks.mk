TEST_PACKAGES += nginx-light openssl
BENCH_PACKAGES += nginx-light libnginx-mod-http-echo
