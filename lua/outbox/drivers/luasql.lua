--- The adapter for a connection of LuaSQL.

---@param connection any
---@return outbox.Adapter
return function(connection)
  return {
    takes_scripts = true,
    execute = function(sql)
      local result, message = connection:execute(sql)
      if type(result) ~= "userdata" then
        return result, message
      end
      local row, problem = result:fetch({}, "n")
      result:close()
      return row or not problem or nil, problem
    end,
  }
end
