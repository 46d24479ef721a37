local support = require("spec.support")
local uv = require("luv")

local store = {}

local environment = require("luasql.mysql").mysql()

local function connect(url)
  local user, password, host, port, database = url:match("//(.-):(.-)@(.-):(%d+)/([^?]*)")
  local connection = assert(environment:connect(database, user, password, host, tonumber(port)))
  assert(connection:execute("SET NAMES utf8mb4"))
  return connection
end

-- A connection of LuaSQL's own.
function store.connect(url)
  local connection = connect(url)
  support.defer(function()
    connection:close()
  end)
  return connection
end

-- LuaSQL gives every value as text.
local function fetch_all(cursor)
  local rows, names, types = {}, cursor:getcolnames(), cursor:getcoltypes()
  for _ = 1, cursor:numrows() do
    local row = cursor:fetch({}, "a")
    for index, name in ipairs(names) do
      row[name] = types[index]:find("^number") and tonumber(row[name]) or row[name]
    end
    rows[#rows + 1] = row
  end
  cursor:close()
  return rows
end

-- Runs one statement, and returns its rows.
function store.query(url, sql)
  local connection = connect(url)
  local cursor, problem = connection:execute(sql)
  local rows = type(cursor) == "userdata" and fetch_all(cursor) or {}
  connection:close()
  return assert(not problem and rows, problem)
end

-- Makes an empty database on a server. Returns its URL, its name, and a function that drops it.
function store.new_database(server)
  local name = ("outbox_%d_%d"):format(uv.os_getpid(), uv.hrtime())
  store.query(server, "CREATE DATABASE " .. name)
  return server:gsub("(//.-/)[^?]*", "%1" .. name),
    name,
    function()
      store.query(server, "DROP DATABASE " .. name)
    end
end

function store.create(place)
  local drop
  place.url, place.database, drop = store.new_database(os.getenv("OUTBOX_TEST_MARIADB"))
  place.spool_dir = place.dir .. "/spool"
  support.defer(drop)
end

function store.view(place)
  return store.query(place.url, "SELECT * FROM svelty_outbox ORDER BY _id")
end

function store.insert_intake(place, row)
  local columns, values = {}, {}
  for column, value in pairs(row) do
    local escaped = value:gsub("[\\']", "\\%0"):gsub("%z", "\\0")
    columns[#columns + 1], values[#values + 1] = column, "'" .. escaped .. "'"
  end
  local sql = "INSERT INTO svelty_outbox_intake (%s) VALUES (%s)"
  store.query(place.url, sql:format(table.concat(columns, ", "), table.concat(values, ", ")))
end

for _, verb in ipairs({ "stop", "start", "restart" }) do
  store[verb] = function()
    support.run("bin/server-mariadb " .. verb)
  end
end

return store
