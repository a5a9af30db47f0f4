mode: offline   # online needs `wandb login` first
project: memlab
entity: null
