-- Busted's plain report, with what was skipped and one closing line of totals.
return function(options)
  local busted = require("busted")
  local handler = require("busted.outputHandlers.plainTerminal")(options)

  busted.subscribe({ "exit" }, function()
    local failed = handler.failuresCount + handler.errorsCount
    for _, line in ipairs(require("spec.support").skipped) do
      print("skipped: " .. line)
    end
    print(("%d passed, %d failed"):format(handler.successesCount, failed))
    return nil, true
  end)
  return handler
end
