// The list of model families. Each line names a function that the file of the same name here defines.
// Messages and the config reference show the families in this order.
BATON_FAMILY(gpt_neox)
BATON_FAMILY(gpt2)
BATON_FAMILY(llama)
BATON_FAMILY(mixtral)
BATON_FAMILY(early_neox)
BATON_FAMILY(fairscale_lm)
