std = "lua54"
max_line_length = 100
exclude_files = { "build", "**/node_modules" }
files["spec"] = { std = "+busted" }
files["lua/types"] = { unused = false, unused_args = false }
