-- After each spec, whatever it opened or started is closed or ended.
local busted = require("busted")
local support = require("spec.support")

busted.subscribe({ "test", "end" }, function()
  support.clean_up()
  return nil, true
end)
