--- Joining a host's own database connection.
local check = require("outbox.check")

---@class outbox.Box
local Box = require("outbox.box")

--- The drivers that need no adapter from the host, by the name of their connections' metatable.
local DRIVERS = {
  ["SQLite3 connection"] = { "luasql", "sqlite" },
  ["PostgreSQL connection"] = { "luasql", "postgres" },
  ["MySQL connection"] = { "luasql", "mariadb" },
  ["DBD.SQLite3.Connection"] = { "luadbi", "sqlite" },
  ["DBD.PostgreSQL.Connection"] = { "luadbi", "postgres" },
  ["DBD.MySQL.Connection"] = { "luadbi", "mariadb" },
}

local check_adapter = check.options({
  execute = check.callable,
  binds = check.boolean,
  takes_scripts = check.boolean,
  begins_implicitly = check.boolean,
})

---@param connection any
---@param store string
---@return outbox.Adapter? adapter
---@return string? message
local function adapt(connection, store)
  if type(connection) == "table" then
    local adapter = check_adapter(connection, "attach: adapter")
    local execute = check.callable(adapter.execute, "attach: adapter.execute")
    function adapter.execute(...) -- some drivers fail with false
      local result, message = execute(...)
      return result or nil, message
    end
    return adapter
  end
  local metatable = debug.getmetatable(connection) -- LuaSQL hides it from getmetatable
  local driver = DRIVERS[metatable and metatable.__name]
  if not driver then
    check.refuse("attach: connection", "one of LuaSQL or LuaDBI, or an adapter table", connection)
  elseif driver[2] ~= store then
    local message = "the connection is to %s, and the outbox is in %s: they share no transaction"
    return nil, message:format(driver[2], store)
  end
  return require("outbox.drivers." .. driver[1])(connection, store)
end

--- Lets events be written through the host's connection, and so inside its transactions.
---@param connection any LuaSQL's or LuaDBI's, or an outbox.Adapter
---@return outbox.Database|outbox.MongoDatabase|nil db
---@return string? message
---@return outbox.Code? code
function Box:attach(connection)
  local about, message, code = self:about()
  if not about then
    return nil, message, code
  elseif about.store == "mongodb" then
    return require("outbox.drivers.mongodb").attach(self, connection)
  end
  local adapter, problem = adapt(connection, about.store)
  if not adapter then
    return nil, problem, "invalid"
  end
  return require("outbox.database")(self, adapter, about)
end

--- On MongoDB, for which Lua has no driver: calls `fn` in a transaction of the box's own.
---@param fn function
---@return any ...
function Box:transaction(fn)
  if self._core:store_name() ~= "mongodb" then
    error("transaction: only a box on MongoDB has its own; use box:attach(conn):transaction(fn)", 2)
  end
  return require("outbox.drivers.mongodb").transaction(self, fn)
end

---@class outbox.HostReport
---@field path string
---@field problem? string why its events cannot be taken in

--- The hosts' SQLite files whose events this store takes in.
---@return outbox.HostReport[]? hosts
---@return string? message
---@return outbox.Code? code
function Box:hosts()
  if self._core:store_name() ~= "sqlite" then
    return {}
  end
  local fields, message, code = self._core:serve_host("hosts")
  if not fields then
    return nil, message, code
  end
  local hosts = {}
  for path, problem in fields:gmatch("([^\0]*)\0([^\0]*)\0") do
    hosts[#hosts + 1] = { path = path, problem = problem ~= "" and problem or nil }
  end
  return hosts
end

--- Stops looking at a host's file that is gone for good. Attaching it again undoes that.
---@param path string as `hosts` gives it
---@return true? ok
---@return string? message
---@return outbox.Code? code
function Box:forget_host(path)
  local done, message, code = self._core:serve_host("forget", check.text(path, "forget_host: path"))
  return done and true, message, code
end
