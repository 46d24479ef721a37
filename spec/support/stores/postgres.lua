local support = require("spec.support")

local store = {}

local environment = require("luasql.postgres").postgres()

-- A connection of LuaSQL's own.
function store.connect(url)
  local connection = assert(environment:connect(url))
  support.defer(function()
    connection:close()
  end)
  return connection
end

local function read_rows(cursor)
  local rows, names, types = {}, cursor:getcolnames(), cursor:getcoltypes()
  for index = 1, cursor:numrows() do
    local values = cursor:fetch({}, "n")
    rows[index] = {}
    for column, name in ipairs(names) do
      local value = values[column]
      rows[index][name] = value and types[column]:find("^int") and tonumber(value) or value
    end
  end
  cursor:close()
  return rows
end

-- Runs statements, and returns the rows of the last.
function store.query(url, sql)
  local connection = assert(environment:connect(url))
  local cursor, problem = connection:execute(sql)
  local rows = type(cursor) == "userdata" and read_rows(cursor) or {}
  connection:close()
  return assert(not problem and rows, problem)
end

local function on_server(sql)
  return store.query(os.getenv("OUTBOX_TEST_POSTGRES"), sql)
end

-- `options` are those of CREATE DATABASE.
function store.create(place, options)
  local name = ("outbox_spec_%x"):format(math.random(0))
  on_server(("CREATE DATABASE %s %s"):format(name, options or ""))
  support.defer(function()
    if place.stopped then
      store.start(place)
    end
    on_server(("DROP DATABASE %s WITH (FORCE)"):format(name))
  end)
  place.url = os.getenv("OUTBOX_TEST_POSTGRES"):gsub("(://[^/?]*)[^?]*", "%1/" .. name, 1)
  place.database, place.spool_dir = name, place.dir .. "/spool"
end

-- The columns were created unquoted, so the server knows them in lower case.
function store.view(place)
  local columns = "_id tenantId eventType aggregateType aggregateId payload status attempts"
    .. " lastError createdAt updatedAt deliveredAt"
  local list = columns:gsub(" ", ", "):gsub("[%a_]+", '%0 AS "%0"')
  return store.query(place.url, ("SELECT %s FROM svelty_outbox ORDER BY _id"):format(list))
end

function store.insert_intake(place, row)
  local columns, values = {}, {}
  for column, value in pairs(row) do
    columns[#columns + 1], values[#values + 1] = column, "'" .. value:gsub("'", "''") .. "'"
  end
  local sql = "INSERT INTO svelty_outbox_intake (%s) VALUES (%s)"
  store.query(place.url, sql:format(table.concat(columns, ", "), table.concat(values, ", ")))
end

-- A stop is as abrupt as a crash.
for _, action in ipairs({ "stop", "start", "restart" }) do
  store[action] = function(place)
    support.run("bin/server-postgres " .. action)
    place.stopped = action == "stop"
  end
end

return store
