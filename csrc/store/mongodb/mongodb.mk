mongodb_LIBRARIES := libmongoc-1.0
mongodb_PACKAGES := libmongoc-dev
