local support = require("spec.support")

local store = {}

function store.create(place)
  place.url = place.dir .. "/outbox.db"
end

local environment = require("luasql.sqlite3").sqlite3()

-- A connection of LuaSQL's own.
function store.connect(path)
  local connection = assert(environment:connect(path, 10000))
  support.defer(function()
    connection:close()
  end)
  return connection
end

-- Runs one statement, and returns its rows.
function store.query(path, sql)
  local connection, rows = assert(environment:connect(path, 10000)), {}
  local cursor, problem = connection:execute(sql)
  while type(cursor) == "userdata" do
    local row = cursor:fetch({}, "a")
    rows[#rows + 1], cursor = row, row and cursor
  end
  connection:close()
  return assert(not problem and rows, problem)
end

function store.view(place)
  return store.query(place.url, "SELECT * FROM svelty_outbox ORDER BY _id")
end

function store.insert_intake(place, row)
  local columns, values = {}, {}
  for column, value in pairs(row) do
    local hex = value:gsub(".", function(byte)
      return ("%02x"):format(byte:byte())
    end)
    columns[#columns + 1], values[#values + 1] = column, ("CAST(x'%s' AS TEXT)"):format(hex)
  end
  local sql = "INSERT INTO svelty_outbox_intake (%s) VALUES (%s)"
  store.query(place.url, sql:format(table.concat(columns, ", "), table.concat(values, ", ")))
end

return store
