--- The adapter for a connection of LuaDBI.

--- A statement that has failed is never used again: on SQLite, it would repeat its error.
---@param connection any
---@param store string
---@return outbox.Adapter
return function(connection, store)
  -- A statement that we kept would stop `connection:close()` from closing a SQLite file.
  local keeps_statements, kept = store ~= "sqlite", {}

  local function execute(sql, ...)
    local statement = kept[sql]
    local result, message
    if not statement then
      statement, message = connection:prepare(sql)
      if not statement then
        return nil, message
      end
    end
    result, message = statement:execute(...)
    if result and (sql:find("^SELECT") or sql:find("^PRAGMA")) then
      result = statement:fetch(false) or true
    end
    kept[sql] = result and keeps_statements and statement or nil
    if not kept[sql] then
      statement:close()
    end
    return result or nil, message
  end

  return { execute = execute, binds = keeps_statements, begins_implicitly = true }
end
