; store - hall - ward - theatre
;          |
;         lab, which opens after a minute
(define (problem clinic)
  (:domain couriers)
  (:objects hare tortoise - robot store hall ward theatre lab - room linen sample - parcel)
  (:init
    (at hare hall) (at tortoise hall) (empty hare) (empty tortoise)
    (= (speed hare) 2) (= (speed tortoise) 1)
    (in linen store) (in sample ward)
    (open store) (open hall) (open ward) (open theatre) (at 60 (open lab))
    (corridor store hall) (= (metres store hall) 20)
    (corridor hall store) (= (metres hall store) 20)
    (corridor hall ward) (= (metres hall ward) 20)
    (corridor ward hall) (= (metres ward hall) 20)
    (corridor ward theatre) (= (metres ward theatre) 10)
    (corridor theatre ward) (= (metres theatre ward) 10)
    (corridor hall lab) (= (metres hall lab) 30)
    (corridor lab hall) (= (metres lab hall) 30))
  (:goal (in linen theatre))
  (:metric minimize (total-time)))
