-- After each spec, whatever it opened or started is closed or ended.
local busted = require("busted")
local support = require("spec.support")

-- For leaks.supp.
for _, driver in ipairs(support.preload and { "dbd.postgresql", "dbd.mysql" } or {}) do
  local path = package.searchpath(driver, package.cpath)
  if path then
    require("spec.system").keep_loaded(path)
  end
end

busted.subscribe({ "test", "end" }, function()
  support.clean_up()
  return nil, true
end)
