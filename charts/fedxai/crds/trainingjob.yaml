apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: trainingjobs.fedxai.io
spec:
  group: fedxai.io
  scope: Namespaced
  names: {kind: TrainingJob, plural: trainingjobs, singular: trainingjob, shortNames: [tj]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Round, type: integer, jsonPath: .status.rounds}
        - {name: Epsilon, type: string, jsonPath: .status.epsilon}
        - {name: Holdout, type: string, jsonPath: .status.holdout}
        - {name: Served as, type: string, jsonPath: ".status.servedAs[0]"}
        - {name: Job, type: string, jsonPath: .status.job}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: .status.message}
      schema:
        openAPIV3Schema:
          description: One federated training job. Deleting it cancels the job and keeps its model.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [release]
              x-kubernetes-validations:
                - rule: self == oldSelf
                  message: a job cannot be changed, so apply this one under a new name
                - rule: "!(has(self.epsilon) && has(self.exact) && self.exact)"
                  message: give epsilon or exact, not both
                - rule: "!(has(self.schema) && has(self.sample) && self.sample)"
                  message: give schema or sample, not both
                - rule: "!(has(self.target) && (has(self.schema) || has(self.sample) && self.sample))"
                  message: target takes the place of schema and sample
              properties:
                release:
                  description: The Helm release, in this namespace, whose aggregator runs the job.
                  type: string
                epsilon:
                  description: The job's privacy loss; 3 unless given.
                  type: number
                  minimum: 0.01
                  maximum: 1000
                exact:
                  description: No noise and no formal guarantee. Every client must allow it.
                  type: boolean
                target:
                  description: Predict this column from the others that every client offers.
                  type: string
                inputs:
                  description: The columns to predict from; all that are usable unless given.
                  type: array
                  items: {type: string}
                derive:
                  description: Further inputs, each written as for `fedxai job submit --derive`.
                  type: array
                  items: {type: string}
                rising:
                  description: Inputs with which an additive model may only rise.
                  type: array
                  items: {type: string}
                falling:
                  description: Inputs with which an additive model may only fall.
                  type: array
                  items: {type: string}
                outcome:
                  description: What the target is; by its levels unless given.
                  type: string
                  enum: [number, binary, classes, amount]
                exposure:
                  description: The column of time or size that an amount is proportional to.
                  type: string
                schema:
                  description: The columns in full. Without it or target, those of the newest job.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                sample:
                  description: Use the schema of the generated sample.
                  type: boolean
                method:
                  description: Fuzzy rules (tsk, the default), rules that add up, the published method, or a network.
                  type: string
                  enum: [tsk, additive, merge, fedavg]
                delta: {description: The delta beside epsilon., type: number}
                holdout: {description: The part of the rows kept for evaluation., type: number}
                colluders: {description: Clients that may side with the aggregator., type: integer}
                rowsPerPerson: {description: The most rows used of one person., type: integer}
                rowFloor: {description: The fewest rows behind an exact rule., type: integer}
                filter:
                  description: Conditions on the rows of a private job, such as "age >= 18".
                  type: array
                  items: {type: string}
                clients:
                  description: The clients of a private job; the whole roster unless given.
                  type: array
                  items: {type: string}
                minClients:
                  description: Go ahead without those that refuse, if this many accept.
                  type: integer
                modelName:
                  description: The name that its model may be served under; default unless given.
                  type: string
                promote:
                  description: When its model takes the served one's place; IfFirst unless given.
                  type: string
                  enum: [IfFirst, IfNotWorse, Always]
                rules:
                  description: Settings of tsk and merge, such as maxRules.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                network:
                  description: Settings of fedavg, such as widths and rounds.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
            status:
              type: object
              default: {phase: Pending, message: waiting for the aggregator of spec.release}
              properties:
                phase:
                  type: string
                  enum: [Pending, Queued, Running, Succeeded, Failed, Cancelled]
                job: {description: Its name for `fedxai job`., type: string}
                adopted: {description: An earlier job had this name and spec., type: boolean}
                rounds: {description: Sums completed., type: integer}
                epsilon: {description: With its unit; or exact., type: string}
                holdout: {description: The model's error with its 95% margin., type: string}
                holdoutRmse: {description: That error alone if it is an RMSE., type: string}
                clients: {description: Those that took part., type: array, items: {type: string}}
                absent: {description: The rest of the roster., type: array, items: {type: string}}
                servedAs: {description: Its model's names now., type: array, items: {type: string}}
                message: {description: The current step or why the job failed., type: string}
